"""Lists the annotations that decoding keeps besides our own, because a plug-in reads them.

Loading a plug-in adds to these for the whole process, so that a pod or node is the same value
whichever way it came: by a watch, a request or a file.
"""

ON_PODS: set[str] = set()
ON_NODES: set[str] = set()
