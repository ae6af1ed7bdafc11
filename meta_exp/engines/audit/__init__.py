"""Checks, before a run trains, that its engine gives the right meta-gradient, and that its method answers fairly.

`bench` runs the method on stand-in weights. `state` looks for what a recorded computation would freeze, `differences`
checks the loop against finite differences, and `comparison` checks any other engine against the loop.
`predictions` checks what the answer to a query depends on.
"""
