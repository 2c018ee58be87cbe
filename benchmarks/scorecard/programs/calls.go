// Small operations, as Go makes them: with raw system calls. Usage: calls TEST N.
package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The published program times each slow operation alone, so its time includes one read of the clock.
func timed(operation func()) func() {
	began := time.Now()
	return func() { operation(); _ = time.Since(began) }
}

func operation(test string) func() {
	message := make([]byte, 64)
	switch test {
	case "getppid":
		return func() { syscall.RawSyscall(syscall.SYS_GETPPID, 0, 0, 0) }
	case "yield":
		return func() { syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }
	case "udp":
		sink := must(net.ListenPacket("udp4", "127.0.0.1:0"))
		source := must(net.Dial("udp4", sink.LocalAddr().String()))
		return func() { must(source.Write(message)); _ = sink }
	case "tcp":
		listener := must(net.Listen("tcp4", "127.0.0.1:0"))
		go func() {
			peer, echo := must(listener.Accept()), make([]byte, 64)
			for {
				must(peer.Write(echo[:must(peer.Read(echo))]))
			}
		}()
		peer := must(net.Dial("tcp4", listener.Addr().String()))
		return timed(func() { must(peer.Write(message)); must(io.ReadFull(peer, message)) })
	case "ecdsa":
		key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		signature := must(ecdsa.SignASN1(rand.Reader, key, message[:32]))
		return timed(func() { ecdsa.VerifyASN1(&key.PublicKey, message[:32], signature) })
	}
	panic("no such test")
}

func main() {
	once := operation(os.Args[1])
	for left := must(strconv.Atoi(os.Args[2])); left > 0; left-- {
		once()
	}
	println("done")
}
