// What every program on a null device needs.
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

enum { PAGE = 4096 };

#define LEN(a) ((int)(sizeof(a) / sizeof((a)[0])))
#define MUST(x) ((x) ? (void)0 : die(#x, __LINE__))

static void die(const char *what, int line)
{
	fprintf(stderr, "%s: line %d: %s failed (errno: %s)\n", program_invocation_short_name, line, what, strerror(errno));
	exit(1);
}
