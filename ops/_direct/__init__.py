"""The commonest calls on small, computed tensors, done on their memory with no operator or array.

Each gives the very bits and layout that its operators would, or declines by returning None.
"""
