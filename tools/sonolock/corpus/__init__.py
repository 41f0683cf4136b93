"""What `sonolock train` learns from: a site's recordings and the phantom, as clips."""
