from .analyses import check_analysis as check_analysis
from .devices import check_device as check_device
from .scenes import simulated as simulated
from .scoring import score_analysis as score_analysis
