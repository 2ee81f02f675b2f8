"""From a script on the reporter's machine to a bundle."""
