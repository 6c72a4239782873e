"""Many runs, trained together by the loop that trains one."""
