"""Scenes, fakes and waits that the tests share."""
