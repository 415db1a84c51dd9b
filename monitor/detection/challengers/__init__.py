"""Paired tests of challengers against the champion, as `compare` reports them."""
