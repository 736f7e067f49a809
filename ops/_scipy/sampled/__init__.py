"""Routines on sampled data: transforms, filters, interpolation and quadrature."""
