// An MPI program for the judges of sim run. Each round is an all-to-all and an
// all-reduce, and every rank checks every word that it gets.
//
//   collective ROUNDS
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 16384 }; // from each rank to each other, in a round

static unsigned word(int round, int from, int to, int i)
{
	return (((unsigned)round * 251u + (unsigned)from) * 257u + (unsigned)to) * 65537u + (unsigned)i;
}

static void expect(const char *what, unsigned got, unsigned want)
{
	if (got != want) {
		fprintf(stderr, "%s gives %u, want %u\n", what, got, want);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

int main(int argc, char **argv)
{
	char host[MPI_MAX_PROCESSOR_NAME];
	int rank, size, length;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Get_processor_name(host, &length);
	int rounds = argc > 1 ? atoi(argv[1]) : 1;
	unsigned *out = calloc((size_t)size * WORDS, sizeof *out), *in = calloc((size_t)size * WORDS, sizeof *in);
	if (!out || !in)
		MPI_Abort(MPI_COMM_WORLD, 1);

	for (int round = 0; round < rounds; round++) {
		for (int i = 0; i < size * WORDS; i++)
			out[i] = word(round, rank, i / WORDS, i % WORDS);
		MPI_Alltoall(out, WORDS, MPI_UNSIGNED, in, WORDS, MPI_UNSIGNED, MPI_COMM_WORLD);
		for (int i = 0; i < size * WORDS; i++)
			expect("the all-to-all", in[i], word(round, i / WORDS, rank, i % WORDS));

		MPI_Allreduce(out, in, WORDS, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
		for (int i = 0; i < WORDS; i++) {
			unsigned sum = 0;
			for (int from = 0; from < size; from++)
				sum += word(round, from, 0, i);
			expect("the all-reduce", in[i], sum);
		}
		if (round == 0 && rank == 0) {
			puts("the first round is over");
			fflush(stdout);
		}
	}
	printf("rank %d of %d on %s checked %d rounds\n", rank, size, host, rounds);
	free(out);
	free(in);
	return MPI_Finalize();
}
