from .figures import decay_plot as decay_plot
from .figures import histogram as histogram
from .figures import lifetime_map as lifetime_map
from .figures import overview as overview
from .figures import phasor_plot as phasor_plot
from .plates import plate_map as plate_map
