package main

import (
	"encoding/binary"
	"math/bits"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"time"
)

type tally struct {
	Records  int    `json:"records"`
	Checksum uint64 `json:"checksum"`
}

func (t *tally) add(key, value []byte) {
	digest := (bits.ReverseBytes64(sumOfWords(key))<<1 | 1) * sumOfWords(value)
	t.Checksum += bits.RotateLeft64(digest, 29) ^ digest
	t.Records++
}

func sumOfWords(data []byte) uint64 {
	var sum, rest uint64
	word := binary.LittleEndian.Uint64
	// Unrolled, because Go does not vectorise the loop as Rust does.
	for ; len(data) >= 32; data = data[32:] {
		sum += word(data) + word(data[8:]) + word(data[16:]) + word(data[24:])
	}
	for ; len(data) >= 8; data = data[8:] {
		sum += word(data)
	}
	for _, b := range data {
		rest = rest<<8 | uint64(b)
	}
	return sum + rest
}

type report struct {
	tally
	Elapsed     time.Duration   `json:"elapsed_ns"`
	FirstRecord time.Duration   `json:"first_record_ns"`
	CPU         time.Duration   `json:"cpu_ns"`
	PeakMemory  int             `json:"peak_memory_bytes"`
	Allocations int             `json:"allocations"`
	Latencies   []time.Duration `json:"latencies_ns"`
}

type meter struct {
	started     time.Time
	firstRecord time.Duration
	cpu         time.Duration
}

func startMeter() meter {
	return meter{started: time.Now(), cpu: cpuTime()}
}

func (m meter) stop(t tally, latencies ...time.Duration) report {
	return report{
		tally:       t,
		Elapsed:     time.Since(m.started),
		FirstRecord: m.firstRecord,
		CPU:         cpuTime() - m.cpu,
		PeakMemory:  peakMemory(),
		Latencies:   append([]time.Duration{}, latencies...),
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func peakMemory() int {
	status := must(os.ReadFile("/proc/self/status"))
	kibibytes := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]
	return must(strconv.Atoi(string(kibibytes))) << 10
}
