"""The one forward model: decay convolved with response, pile-up, precision bounds."""
