import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hailo_lab.errors import InputError
from hailo_lab.hardware import Bench, Led, Servo, open_bench
from hailo_lab.hardware.pwm import pulse_us
from hailo_lab.settings import load_settings

INITIAL_STATE = {"led": {"on": False, "color": "white", "intensity": 100}, "servo": 0}
deterministic = settings(derandomize=True, deadline=None, database=None)


def test_each_simulated_bench_is_new_and_in_the_initial_state():
    config = load_settings({"led_count": 3, "servo_max_angle": 30})
    bench = open_bench(config)
    assert (bench.state(), bench.is_real, bench.led.count, bench.servo.limits) == (INITIAL_STATE, False, 3, (-90, 30))
    assert open_bench(config) is not bench
    assert not Bench.simulated(load_settings({"hardware": "real"})).is_real
    assert "Led(on=False, color='white', intensity=100), Servo(angle=0, limits=(-90, 30))" in repr(bench)


@pytest.mark.parametrize(
    ("color", "expected_name", "expected_rgb"),
    [
        ("Orange", "orange", (255, 165, 0)),
        (" light  BLUE\n", "lightblue", (173, 216, 230)),
        ("cyan", "cyan", (0, 255, 255)),
        ("rebecca-purple", "rebeccapurple", (102, 51, 153)),
        ("Warm_White", "warm white", (255, 200, 140)),
        ("coolwhite", "cool white", (220, 235, 255)),
        ("#F00", "red", (255, 0, 0)),
        ("FF8800", "#ff8800", (255, 136, 0)),
    ],
)
def test_color_names_and_hex_codes_are_normalized(color, expected_name, expected_rgb):
    led = Led()
    led.set(color=color)
    assert (led.color, led.rgb, led.on) == (expected_name, expected_rgb, False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"color": "bloo"}, "red, green, blue"),
        ({"color": "purpel"}, "Did you mean purple"),
        ({"color": "bad"}, "not a colour"),
        ({"color": ""}, "not a colour"),
        ({"color": 255}, "not a colour"),
        ({"color": "x" * 10**6}, "^.{,200}$"),
        ({"intensity": 101}, "0 to 100"),
        ({"intensity": -1}, "0 to 100"),
        ({"intensity": math.nan}, "finite"),
        ({"intensity": True}, "finite"),
        ({"on": "off"}, "True or False"),
    ],
)
def test_an_invalid_led_value_changes_nothing(change, message):
    led, outputs = Led(), []
    led.write_output = outputs.append
    with pytest.raises(InputError, match=message):
        led.set(**{"on": True, "color": "red", "intensity": 5} | change)
    assert (repr(led), outputs) == (repr(Led()), [])


@pytest.mark.parametrize("angle", [math.nan, math.inf, -math.inf, 10**400, "40", None, True], ids=type)
def test_the_servo_accepts_only_finite_numbers(angle):
    servo = Servo()
    for move in (servo.move_to, servo.move_by):
        with pytest.raises(InputError, match="finite number"):
            move(angle)
    assert servo.angle == 0


def test_moves_add_up_and_stop_at_the_limits():
    servo = Servo()
    assert [servo.move_by(0.1) for _ in range(3)] == [0.1, 0.2, 0.3]
    assert repr([servo.move_to(np.float32(40)), servo.move_by(500), servo.move_by(-10)]) == "[40, 90, 80]"
    assert Servo((10, 80)).angle == 10
    with pytest.raises(InputError, match="minimum, maximum"):
        Servo((30, -30))


def test_moves_from_many_threads_are_all_counted():
    servo = Servo()
    with ThreadPoolExecutor(4) as pool:
        angles = set(pool.map(servo.move_by, [0.1] * 800))
    assert (servo.angle, len(angles)) == (80, 800)


def test_restore_is_atomic():
    bench = Bench.simulated()
    with pytest.raises(InputError):
        bench.restore_state({"led": {"on": True}, "servo": math.nan})
    assert bench.state() == INITIAL_STATE
    bench.restore_state({"led": {"on": True, "color": "teal"}})
    assert bench.state() == {"led": {"on": True, "color": "teal", "intensity": 100}, "servo": 0}
    bench.restore_state(INITIAL_STATE)
    assert bench.state() == INITIAL_STATE


def test_subscribers_are_notified_and_their_exceptions_are_logged(caplog):
    bench, states = Bench.simulated(), []
    bench.add_subscriber(lambda: 1 / 0)
    unsubscribe = bench.add_subscriber(lambda: states.append((bench.led.on, bench.servo.angle)))
    bench.led.set(on=True)
    bench.servo.move_to(5)
    unsubscribe()
    unsubscribe()
    assert bench.servo.move_to(6) == 6
    assert states == [(True, 0), (True, 5)]
    assert "ZeroDivisionError" in caplog.text


@deterministic
@given(
    st.integers(-90, 0),
    st.integers(1, 90),
    st.booleans(),
    st.lists(st.tuples(st.sampled_from(["move_to", "move_by"]), st.floats() | st.integers())),
)
def test_no_moves_take_the_servo_past_its_limits(low, high, reverse, moves):
    config = load_settings({"servo_min_angle": low, "servo_max_angle": high, "servo_reverse": reverse})
    servo, outputs = Servo((low, high)), []
    servo.write_output = outputs.append
    for method, angle in moves:
        before = servo.angle
        try:
            assert getattr(servo, method)(angle) == servo.angle == outputs[-1]
        except InputError:
            assert servo.angle == before and not abs(angle) < 1e307
        assert low <= servo.angle <= high
        assert 1000 <= pulse_us(servo.angle, config) <= 2000


@deterministic
@given(st.booleans(), st.from_regex(r"#[0-9a-fA-F]{6}", fullmatch=True) | st.text(), st.floats(-5, 105) | st.floats())
def test_no_input_overflows_a_color_channel(on, color, intensity):
    led, outputs = Led(), []
    led.write_output = outputs.append
    try:
        led.set(on, color, intensity)
    except InputError:
        assert outputs == []
    else:
        assert all(
            type(value) is int and 0 <= value <= max_value * on
            for value, max_value in zip(outputs[-1], led.rgb, strict=True)
        )
