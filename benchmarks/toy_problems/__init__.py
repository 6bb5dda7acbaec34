"""The toy problems of the steering papers, solved by the code that steers a robot.

Points have shape (batch, 1, dimension), like action chunks with a horizon of 1.
"""
