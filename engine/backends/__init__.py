"""The backends that run a network. A backend is a library and a precision.

Backends take and return tensors, and know nothing of scenes.
"""
