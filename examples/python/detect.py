"""python detect.py IMAGE finds objects with the built-in model."""

import sys

import darknet

for found in darknet.Network().detect(sys.argv[1]):
    print(f"{found.name} {found.score:.0%}", *(round(edge) for edge in found.box))
