// gcc -O2 -Wall -o mlx5base mlx5base.c -libverbs -lmlx5
//
// mlx5base runs the system's unmodified libibverbs and libmlx5 without an
// adapter (Debian: libibverbs-dev, ibverbs-providers; no privileges needed).
//
//   mlx5base bench -w WINDOWS [PART]   data path timings whose names have PART, in Go benchmark format
//   mlx5base cold                      the same for 10,000 QPs with cold caches
//   mlx5base vectors                   what libmlx5 writes and reads, one JSON object a line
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
	} else if (argc == 2 && !strcmp(argv[1], "cold")) {
		cold(20);
	} else if ((argc == 4 || argc == 5) && !strcmp(argv[1], "bench") && !strcmp(argv[2], "-w") && atoi(argv[3]) > 0) {
		bench(atoi(argv[3]), argv[4] ?: "");
	} else {
		fprintf(stderr, "usage: mlx5base bench -w WINDOWS [PART]\n       mlx5base cold|vectors\n");
		return 2;
	}
	return 0;
}
