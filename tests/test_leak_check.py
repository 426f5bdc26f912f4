"""Every other test relies on the leak check to see what is alive."""

import subprocess


def test_it_sees_a_process_in_the_middle_of_an_exec(nothing_leaks):
    again = 'exec sh -c "$0" "$0"'
    with subprocess.Popen(["sh", "-c", again, again]) as process:
        try:
            seen = [nothing_leaks.marked() for _ in range(200)]
        finally:
            process.kill()
    assert seen == [[process.pid]] * 200
