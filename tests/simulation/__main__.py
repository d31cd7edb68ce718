"""`python -m tests.simulation SEED`, or `FIRST END` for a range of seeds.

Add `FAULT=CHANCE` to set a fault's chance, or `TENANT=1` to use only the tenants so named.
"""

import sys
from collections import Counter

from tests.simulation.world import simulate

options = dict(word.split("=") for word in sys.argv[1:] if "=" in word)
chances = {name: float(chance) for name, chance in options.items()}
first, *end = [int(word) for word in sys.argv[1:] if "=" not in word] or [0, 1000]
if not end:
    seen = simulate(first, **chances).clock.seen
    print(*(f"{name}: {count}" for name, count in sorted(seen.items())), sep="\n")
    sys.exit()
seen, failed = Counter(), 0
for seed in range(first, end[0]):
    try:
        seen += simulate(seed, **chances).clock.seen
    except Exception as error:
        failed += 1
        print(f"seed {seed}: {type(error).__name__}: {str(error).partition(chr(10))[0]}")
print(f"{failed} of {end[0] - first} seeds failed; {seen['accepted']:,} notifications in the rest")
sys.exit(bool(failed))
