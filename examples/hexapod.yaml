# A robot on a free joint needs no more than this: it is to walk to the origin, as the ant does.
model: hexapod.xml
