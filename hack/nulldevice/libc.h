// The part of a null device that is the same for every vendor.
//
// The executable's open, stat, socket, ioctl, write and mmap take precedence
// over libc's for the shared libraries too. With no netlink, libibverbs scans
// the sysfs tree made below; with no ioctl, it sends write() commands.

// command answers one write() command and returns an errno. In commands and in
// responses the driver's private part directly follows the common part.
static int command(const void *buf);

static int device_fd = -1;
static uint8_t *mapped[8]; // the latest mapping at each offset, in pages

static bool is_node(const char *path) { return !strncmp(path, "/dev/infiniband/", 16); }
static bool is_dev(int fd) { return fd >= 0 && fd == device_fd; }

// /dev/null plays the device node, so a real adapter is never opened.
int open(const char *path, int flags, ...)
{
	if (is_node(path))
		return device_fd = syscall(SYS_openat, AT_FDCWD, "/dev/null", flags, 0);
	va_list ap;
	va_start(ap, flags);
	int mode = flags & O_CREAT ? va_arg(ap, int) : 0;
	va_end(ap);
	return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int stat(const char *path, struct stat *st)
{
	return fstatat(AT_FDCWD, is_node(path) ? "/dev/null" : path, st, 0);
}

int socket(int domain, int type, int protocol)
{
	errno = EAFNOSUPPORT;
	return -1;
}

int ioctl(int fd, unsigned long request, ...)
{
	errno = ENOTTY;
	return -1;
}

ssize_t write(int fd, const void *buf, size_t n)
{
	if (!is_dev(fd))
		return syscall(SYS_write, fd, buf, n);
	int err = command(buf);
	if (!err)
		return n;
	errno = err;
	return -1;
}

// Rings and registers are ordinary cached memory here, not device memory.
void *mmap(void *addr, size_t n, int prot, int flags, int fd, off_t off)
{
	if (is_dev(fd))
		return mapped[off / PAGE % LEN(mapped)] =
			(void *)syscall(SYS_mmap, NULL, n, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1L, 0L);
	return (void *)syscall(SYS_mmap, addr, n, (long)prot, (long)flags, (long)fd, off);
}

static char sysfs[256];

static void put_file(const char *name, const char *text)
{
	char path[512];
	snprintf(path, sizeof path, "%s/%s", sysfs, name);
	for (char *p = path + strlen(sysfs) + 1; (p = strchr(p, '/')); *p++ = '/') {
		*p = 0;
		mkdir(path, 0700);
	}
	FILE *f = fopen(path, "w");
	MUST(f && fprintf(f, "%s\n", text) > 0 && !fclose(f));
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *f) { return remove(path); }
static void remove_sysfs(void) { nftw(sysfs, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

static struct ibv_device *list_device(const char *node_type, const char *modalias)
{
	static struct ibv_device **list;
	if (list)
		return list[0];
	snprintf(sysfs, sizeof sysfs, "%s/nulldevice.XXXXXX", getenv("TMPDIR") ?: P_tmpdir);
	MUST(mkdtemp(sysfs));
	atexit(remove_sysfs);
	put_file("class/infiniband_verbs/abi_version", "6");
	put_file("class/infiniband_verbs/uverbs0/ibdev", "null_0");
	put_file("class/infiniband_verbs/uverbs0/abi_version", "1");
	put_file("class/infiniband_verbs/uverbs0/dev", "1:3"); // the numbers of /dev/null
	put_file("class/infiniband/null_0/node_type", node_type);
	put_file("class/infiniband/null_0/device/modalias", modalias);
	setenv("SYSFS_PATH", sysfs, 1);
	MUST((list = ibv_get_device_list(NULL)) && list[0]);
	return list[0];
}
