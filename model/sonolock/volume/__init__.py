"""Tracking a deformable target in 4D ultrasound with a library of binary features.

After Wulff et al., "Tracking of deformable targets in 4DUS". Points are rows of x, y, z in
millimetres: in the scan's physical frame, or in the target's frame, which has the same axes as
the training scans and its origin at the target's centre.
"""
