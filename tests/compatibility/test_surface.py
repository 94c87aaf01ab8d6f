from compatibility import surface


def test_nothing_that_was_offered_is_gone():
    assert sorted(surface.pinned() - surface.current()) == []


def test_nothing_is_offered_by_accident():
    assert sorted(surface.current() - surface.pinned()) == [], "If these are meant, run surface.py."
