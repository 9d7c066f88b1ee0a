"""PicoQuant instruments, through the libraries that come with them."""
