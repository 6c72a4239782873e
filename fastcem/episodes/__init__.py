"""Where episodes are held, and the interfaces that fill and read them."""
