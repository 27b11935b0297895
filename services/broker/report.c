/* Tells the keeper of each decision, at a bounded rate. */
#include "services/broker/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define LINE_COST_NS (NS_PER_S / REPORT_LINES_PER_S)

static bool send_text(struct report *report, enum broker_message kind, const char *text, int flags)
{
	char message[BROKER_MESSAGE_MAX_BYTES];

	snprintf(message, sizeof(message), "%c%s", kind, text);
	return send(report->fd, message, strlen(message), flags | MSG_NOSIGNAL) >= 0;
}

void report_send(struct report *report, enum broker_message kind, const char *text)
{
	send_text(report, kind, text, 0);
}

static bool send_line(struct report *report, const char *verdict, const char *target,
		      const char *detail)
{
	char line[BROKER_MESSAGE_MAX_BYTES - 1];
	time_t now = time(NULL);
	struct tm utc;
	size_t length = strftime(line, sizeof(line), "%FT%TZ", gmtime_r(&now, &utc));

	snprintf(line + length, sizeof(line) - length, " %s %s %s", verdict, target, detail);
	text_make_printable(line, strlen(line));
	return send_text(report, BROKER_LOG, line, MSG_DONTWAIT);
}

static void send_dropped(struct report *report)
{
	char detail[64];

	if (!report->dropped)
		return;
	snprintf(detail, sizeof(detail), "%" PRIu64 " decisions were not logged", report->dropped);
	if (send_line(report, "skip", "-", detail))
		report->dropped = 0;
}

void report_flush(struct report *report)
{
	pthread_mutex_lock(&report->lock);
	send_dropped(report);
	pthread_mutex_unlock(&report->lock);
}

static void format_target(char target[REPORT_TARGET_BYTES], const char *host, uint16_t port)
{
	size_t length = strnlen(host, RULE_NAME_BYTES - 1);

	/* With a space in a name, the guest could forge the field after it. */
	for (size_t i = 0; i < length; i++)
		target[i] = (char)(host[i] > ' ' && host[i] <= '~' ? host[i] : '?');
	if (!length)
		target[length++] = '.';
	target[length] = '\0';
	if (port)
		snprintf(target + length, REPORT_TARGET_BYTES - length, ":%u", port);
}

static bool take_allowance(uint64_t *busy_until_ns)
{
	uint64_t now = now_ns();

	if (*busy_until_ns >= now + REPORT_BURST_LINES * LINE_COST_NS)
		return false;
	*busy_until_ns = MAX(*busy_until_ns, now) + LINE_COST_NS;
	return true;
}

void report_decision(struct report *report, enum report_verdict verdict, const char *host,
		     uint16_t port, const char *detail)
{
	static const char *const words[] = {"allow", "deny", "fail"};
	char target[REPORT_TARGET_BYTES];
	bool sent = false;

	format_target(target, host, port);
	pthread_mutex_lock(&report->lock);
	if (take_allowance(&report->busy_until_ns[verdict])) {
		send_dropped(report);
		sent = send_line(report, words[verdict], target, detail);
	}
	report->dropped += !sent;
	pthread_mutex_unlock(&report->lock);
}

void report_hint(struct report *report, const char *host, uint16_t port)
{
	char rule[REPORT_TARGET_BYTES];
	size_t i = 0;

	format_target(rule, host, port);
	pthread_mutex_lock(&report->lock);
	while (i < report->hint_count && strcmp(report->hints[i], rule) != 0)
		i++;
	if (i == report->hint_count && i < BROKER_MAX_HINTS &&
	    send_text(report, BROKER_HINT, rule, MSG_DONTWAIT))
		memcpy(report->hints[report->hint_count++], rule, sizeof(rule));
	pthread_mutex_unlock(&report->lock);
}
