def completed(*a):
    return []
