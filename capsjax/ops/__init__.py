"""Pure functions of arrays: squash, routing, convolution and losses."""
