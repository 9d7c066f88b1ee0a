"""National Instruments boards, through NI-DAQmx."""
