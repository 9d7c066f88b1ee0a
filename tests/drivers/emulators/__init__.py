"""Stand-ins for real instruments, behind the transports that their drivers use."""
