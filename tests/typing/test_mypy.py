from tests.support import checkers


def test_numpy_code_is_clean_and_slips_are_caught(tmp_path):
    checkers.check(tmp_path, "mypy", "--strict", "--allow-any-generics")
