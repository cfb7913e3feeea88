//! The verbs against a scripted driver, on a clock that the tests move.
