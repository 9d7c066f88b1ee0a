"""Any device that has a Micro-Manager adapter, through pymmcore-plus."""
