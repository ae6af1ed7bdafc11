"""What a `meta-train` command line asks for, and the flags that only show something."""
