// gcc -O2 -Wall -o mlx5base mlx5base.c -libverbs -lmlx5
//
// mlx5base runs the system's unmodified libibverbs and libmlx5 without an
// adapter (Debian: libibverbs-dev, ibverbs-providers; no privileges needed).
//
//   mlx5base bench [-c count] [-w windows] [-t] [substring]
//                      data path timings, in Go benchmark format
//   mlx5base cold      the same for 10,000 QPs with cold caches
//   mlx5base vectors   what libmlx5 writes and reads, one JSON object a line
//
// device.h stands in for the kernel and the adapter inside this process, and
// rig.h builds queues on it.
#include "device.h"
#include "rig.h"

#include "bench.h"
#include "cold.h"
#include "vectors.h"

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "vectors")) {
		vectors();
		return 0;
	}
	if (argc == 2 && !strcmp(argv[1], "cold")) {
		cold(20);
		return 0;
	}
	if (argc >= 2 && !strcmp(argv[1], "bench")) {
		int count = 1, windows = 1000, o;
		optind = 2;
		while ((o = getopt(argc, argv, "c:w:t")) != -1) {
			if (o == 'c')
				count = atoi(optarg);
			else if (o == 'w')
				windows = atoi(optarg);
			else if (o == 't')
				bench_clock = CLOCK_THREAD_CPUTIME_ID;
			else
				return 2;
		}
		if (count > 0 && windows > 0) {
			bench(count, windows, optind < argc ? argv[optind] : "");
			return 0;
		}
	}
	fprintf(stderr, "usage: mlx5base bench [-c count] [-w windows] [-t] [substring]\n"
			"       mlx5base cold|vectors\n"
			"  -t  time with the thread's CPU clock instead of the monotonic clock\n");
	return 2;
}
