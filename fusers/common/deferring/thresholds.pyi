class Thresholds:
    soft_limit: int
    hard_limit: int
    dead_bytes: int
    cached_bytes: int
    max_plans: int
    fixed_size: int
    restless_misses: int
    free_operators: int
    lone_elements: int
    at_once: int
    worth_a_lookup: int
    worth_a_thread: int
    piece: int
    smallest_piece: int
    slice: int

current: Thresholds
