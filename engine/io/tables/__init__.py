"""Tables and vector layers, as people save them."""
