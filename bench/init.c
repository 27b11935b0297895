/*
 * PID 1 for the peers, which have no agent: runs `true`, says how that went, and resets.
 *
 * script="..." on the kernel's command line runs that instead. Arguments after -- would not do,
 * since monitors append their devices to the line.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

int main(void)
{
	const char *script = getenv("script");
	pid_t pid = fork();
	int wait_status = -1;

	if (!pid) {
		setenv("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", 1);
		if (script)
			execl("/bin/sh", "sh", "-c", script, NULL);
		else
			execl("/bin/true", "true", NULL);
		_exit(EXIT_FAILURE);
	}
	if (pid > 0)
		waitpid(pid, &wait_status, 0);
	/* A monitor exits with 0 after a panic too, so this is the only proof that the command ran.
	 */
	puts(wait_status ? "init: failed" : "init: ok");
	fflush(stdout);
	/* Draining sleeps for a tick, so only a run that is not timed asks for it. */
	if (getenv("drain"))
		tcdrain(STDOUT_FILENO);
	return reboot(RB_AUTOBOOT);
}
