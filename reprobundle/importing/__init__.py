"""From what an existing issue holds, a script and a pasted description of a machine, to a bundle."""
