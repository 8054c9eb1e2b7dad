"""The `reward_command` of a run whose rewards are functions: it asks the Python that holds them.

python _relay.py SOCKET
"""

import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(sys.argv[1]) != 0:
            sys.exit("this run's rewards are functions of a Python that has ended; call it again")
        answers = connection.makefile("rb")
        for question in sys.stdin.buffer:
            connection.sendall(question)
            answer = answers.readline()
            if not answer:
                sys.exit(1)
            sys.stdout.buffer.write(answer)
            sys.stdout.buffer.flush()
