from tests.fusers.loops import fuzz


def test_random_nests_compile_and_do_what_python_does():
    assert not fuzz.main(0, fuzz.BATCH)
