// gcc -O2 -Wall -o efabase efabase.c -libverbs -lefa
//
// efabase runs the unmodified libibverbs and libefa without an adapter. It needs
// libefa 52 or later, such as Debian 13's.
//
//   efabase bench WINDOWS   data path timings, in Go benchmark format
//   efabase script          carries out the steps on its input, and prints what libefa writes and reads
//
// device.h stands in for the kernel and the adapter inside this process, and
// rig.h builds queues on it.
#include "device.h"
#include "rig.h"

#include "bench.h"
#include "script.h"

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "script")) {
		script();
	} else if (argc == 3 && !strcmp(argv[1], "bench") && atoi(argv[2]) > 0) {
		bench(atoi(argv[2]));
	} else {
		fprintf(stderr, "usage: efabase bench WINDOWS\n       efabase script\n");
		return 2;
	}
	return 0;
}
