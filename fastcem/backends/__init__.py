"""What plays episodes and takes gradients on each device, and the choice among them."""
