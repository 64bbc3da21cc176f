// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * The C half of the module: the kernel's services for src/kernel.rs, the shrinker, and
 * /proc/spillmap. It is written for Linux 6.1.
 *
 *   echo "JOB TURNS" >/proc/spillmap   runs job 0, 1 or 2, which pauses after so many turns
 *   echo resume >/proc/spillmap        resumes the job that has been paused longest
 *   cat /proc/spillmap                 gives the figures
 */
#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/blkdev.h>
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/oom.h>
#include <linux/proc_fs.h>
#include <linux/random.h>
#include <linux/sched/mm.h>
#include <linux/seq_file.h>
#include <linux/swap.h>
#include <linux/vmalloc.h>

/* In src/lib.rs. */
int spillmap_start(size_t limit, u64 seed, u64 disk_bytes, size_t sector_bytes);
void spillmap_stop(void);
int spillmap_run(unsigned int job, unsigned int turns_before_pause);
size_t spillmap_reclaimable(void);
size_t spillmap_reclaim(size_t bytes);

static char *disk_path;
module_param_named(disk, disk_path, charp, 0);
MODULE_PARM_DESC(disk, "The block device to spill to. Its contents are destroyed.");
static unsigned long limit = 64 << 20;
module_param(limit, ulong, 0);
MODULE_PARM_DESC(limit, "The most bytes that the pool may hold.");
static bool use_shrinker = true;
module_param_named(shrinker, use_shrinker, bool, 0);
MODULE_PARM_DESC(shrinker, "Whether the kernel can take memory back.");

/* Memory. */

static atomic_long_t allocated_bytes;

/* Slabs that the kernel counts as reclaimable are often in use, so they are left out. */
static long spare_pages(void)
{
	return si_mem_available() - (long)global_node_page_state_pages(NR_SLAB_RECLAIMABLE_B);
}

void *host_allocate(size_t size, size_t align)
{
	/* kmalloc promises more than its least alignment only for powers of two. */
	size_t padded = align > ARCH_KMALLOC_MINALIGN && size < PAGE_SIZE ?
				roundup_pow_of_two(max(size, align)) : size;
	unsigned int scope;
	void *block;

	/*
	 * Leave the kernel's reserve alone. Otherwise the pool could take back what the shrinker has
	 * just freed for another process, whose allocation would then call the OOM killer.
	 */
	if (align > PAGE_SIZE || spare_pages() <= (long)(size >> PAGE_SHIFT))
		return NULL;
	/* A refusal only makes an operator spill, so it is worth neither I/O nor a warning. */
	scope = memalloc_noio_save();
	block = kvmalloc(padded, GFP_KERNEL | __GFP_NORETRY | __GFP_NOWARN);
	memalloc_noio_restore(scope);
	if (block)
		atomic_long_add(size, &allocated_bytes);
	return block;
}

void host_free(void *block, size_t size)
{
	kvfree(block);
	atomic_long_sub(size, &allocated_bytes);
}

/* Tasks. No interrupt handler uses the pool, so its lock need not mask them. */

static DEFINE_SPINLOCK(pool_lock);

void host_lock(void)
{
	spin_lock(&pool_lock);
}

void host_unlock(void)
{
	spin_unlock(&pool_lock);
}

size_t host_task(void)
{
	return (size_t)current;
}

void host_sleep(void)
{
	usleep_range(200, 1000);
}

void host_yield(void)
{
	cond_resched();
}

void host_log(const char *text, size_t len)
{
	pr_notice("%.*s\n", (int)len, text);
}

void __noreturn host_bug(void)
{
	BUG();
}

/* The disk. */

#define DISK_MODE (FMODE_READ | FMODE_WRITE | FMODE_EXCL)
static struct block_device *disk;

int host_transfer(bool is_write, u64 offset, u8 *buffer, size_t len)
{
	int error = 0;

	while (len && !error) {
		/* The shrinker comes here, so this must not wait for another reclaim's I/O. */
		struct bio *bio = bio_alloc(disk, bio_max_segs(len / PAGE_SIZE + 2),
					    is_write ? REQ_OP_WRITE : REQ_OP_READ, GFP_NOIO);

		bio->bi_iter.bi_sector = offset >> SECTOR_SHIFT;
		while (len) {
			size_t piece = min(len, PAGE_SIZE - offset_in_page(buffer));
			struct page *page = is_vmalloc_addr(buffer) ? vmalloc_to_page(buffer) :
								      virt_to_page(buffer);

			if (!bio_add_page(bio, page, piece, offset_in_page(buffer)))
				break;
			buffer += piece;
			offset += piece;
			len -= piece;
		}
		error = submit_bio_wait(bio);
		bio_put(bio);
	}
	return -error;
}

/* The shrinker. Its objects are pages. */

static atomic_long_t shrunk_bytes;

static unsigned long count_pages(struct shrinker *shrinker, struct shrink_control *control)
{
	return spillmap_reclaimable() >> PAGE_SHIFT ?: SHRINK_EMPTY;
}

static unsigned long scan_pages(struct shrinker *shrinker, struct shrink_control *control)
{
	unsigned long pages;

	if (!(control->gfp_mask & __GFP_IO))
		return SHRINK_STOP;
	pages = spillmap_reclaim(control->nr_to_scan << PAGE_SHIFT) >> PAGE_SHIFT;
	atomic_long_add(pages << PAGE_SHIFT, &shrunk_bytes);
	/* The kernel counts only freed slabs by itself, and would take this for no progress. */
	if (current->reclaim_state)
		current->reclaim_state->reclaimed_slab += pages;
	return pages ?: SHRINK_STOP;
}

static struct shrinker shrinker = {
	.count_objects = count_pages,
	.scan_objects = scan_pages,
	.seeks = DEFAULT_SEEKS,
};

/* Only logs, so that a kill shows whether the shrinker was at fault. */
static int log_oom(struct notifier_block *block, unsigned long unused, void *freed)
{
	pr_err("out of memory, with %zu of the pool's %ld KiB to give\n",
	       spillmap_reclaimable() >> 10, atomic_long_read(&allocated_bytes) >> 10);
	return NOTIFY_OK;
}

static struct notifier_block oom_notifier = { .notifier_call = log_oom };

/* /proc/spillmap. */

static DECLARE_COMPLETION(resumed);
static atomic_t paused_jobs;

void host_pause(void)
{
	atomic_inc(&paused_jobs);
	/* A job that gets a signal goes on to its end. */
	wait_for_completion_interruptible(&resumed);
	atomic_dec(&paused_jobs);
}

static ssize_t write_command(struct file *file, const char __user *text, size_t len, loff_t *at)
{
	char command[32] = "";
	unsigned int job, turns;

	if (len >= sizeof(command))
		return -EINVAL;
	if (copy_from_user(command, text, len))
		return -EFAULT;
	if (sscanf(command, "%u %u", &job, &turns) == 2)
		return -spillmap_run(job, turns) ?: len;
	if (!sysfs_streq(command, "resume"))
		return -EINVAL;
	complete(&resumed);
	return len;
}

static int show_figures(struct seq_file *file, void *unused)
{
	seq_printf(file, "paused %d\nheld_kib %ld\nshrunk_kib %ld\n", atomic_read(&paused_jobs),
		   atomic_long_read(&allocated_bytes) >> 10, atomic_long_read(&shrunk_bytes) >> 10);
	return 0;
}

static int open_figures(struct inode *inode, struct file *file)
{
	return single_open(file, show_figures, NULL);
}

static const struct proc_ops operations = {
	.proc_open = open_figures,
	.proc_read = seq_read,
	.proc_write = write_command,
	.proc_release = single_release,
};

/* Loading and unloading. */

static int __init load(void)
{
	int error = wait_for_random_bytes();

	if (error)
		return error;
	disk = blkdev_get_by_path(disk_path, DISK_MODE, &disk);
	if (IS_ERR(disk))
		return PTR_ERR(disk);
	error = -spillmap_start(limit, get_random_u64(), bdev_nr_bytes(disk),
				bdev_logical_block_size(disk));
	if (error)
		goto close_disk;
	error = use_shrinker ? register_shrinker(&shrinker, "spillmap") : 0;
	if (error)
		goto stop;
	if (proc_create("spillmap", 0600, NULL, &operations)) {
		register_oom_notifier(&oom_notifier);
		return 0;
	}

	error = -ENOMEM;
	unregister_shrinker(&shrinker);
stop:
	spillmap_stop();
close_disk:
	blkdev_put(disk, DISK_MODE);
	return error;
}

static void __exit unload(void)
{
	/* Removing the file and the shrinker waits for their calls, so no job may stay paused. */
	complete_all(&resumed);
	remove_proc_entry("spillmap", NULL);
	unregister_oom_notifier(&oom_notifier);
	unregister_shrinker(&shrinker);
	spillmap_stop();
	blkdev_put(disk, DISK_MODE);
	WARN(atomic_long_read(&allocated_bytes), "memory has leaked");
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("Counts, sorts and joins in memory that the kernel can take back");
MODULE_LICENSE("Dual MIT/GPL");
