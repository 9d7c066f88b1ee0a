"""NKT Photonics lasers, over their serial bus."""
