"""Estimates the AUC that a day will have once its labels are complete, from binned counts."""
