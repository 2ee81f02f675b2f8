"""What is taken out of a bundle before it leaves the machine that made it."""
