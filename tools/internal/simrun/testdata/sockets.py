"""Sockets for the judges of a run's network.

  serve NAME PORT    answers TCP and UDP on every address with NAME, and notes each visit in NAME.visits
  WAY ADDRESS PORT   prints who answers by connect, sendto or sendmsg, or the error, or "silence"
  sendmmsg A,B PORT  likewise, with a message to each IPv4 address in one call
  bind ADDRESS PORT  prints "bound", or the error
"""
import ctypes, errno, os, select, socket, struct, sys

way, address, port = sys.argv[1], sys.argv[2], int(sys.argv[3])

if way == "serve":
    stream = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
    datagram = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    datagram.bind(("::", port))
    visits = open(address + ".visits", "w", buffering=1)
    while True:
        for ready in select.select([stream, datagram], [], [])[0]:
            print("visit", file=visits)
            if ready is stream:
                with stream.accept()[0] as conn:
                    conn.send(address.encode())
            else:
                datagram.sendto(address.encode(), datagram.recvfrom(9)[1])


def sendmmsg(s, addresses):
    names = [ctypes.create_string_buffer(struct.pack("H", socket.AF_INET) + struct.pack("!H", port) + socket.inet_aton(a), 16) for a in addresses]
    headers = ctypes.create_string_buffer(b"".join(struct.pack("PI52x", ctypes.addressof(name), 16) for name in names))
    if ctypes.CDLL(None, use_errno=True).sendmmsg(s.fileno(), headers, len(names), 0) < 0:
        raise OSError(ctypes.get_errno(), "sendmmsg")


s = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM if "send" in way else socket.SOCK_STREAM)
s.settimeout(float(os.environ.get("WAIT", 20)))
try:
    if way == "bind":
        s.bind((address, port))
        sys.exit(print("bound"))
    elif way == "connect":
        s.connect((address, port))
    elif way == "sendto":
        s.sendto(b"?", (address, port))
    elif way == "sendmmsg":
        sendmmsg(s, address.split(","))
    else:
        s.sendmsg([b"?"], [], 0, (address, port))
    print(s.recv(99).decode())
except socket.timeout:
    print("silence")
except OSError as e:
    print(errno.errorcode.get(e.errno, e))
