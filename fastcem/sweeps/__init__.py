"""Many runs, trained together in stacks by the loop that trains one."""
