"""One module for each system, with its settings and the reasons for them.

A submitter imports one and calls its `connect`, which gives a `common.Client`. The worker imports the same
module for its handlers. `../node` has the same for JavaScript.
"""
