"""A report in headless Chromium, used with the mouse."""

import contextlib
import os
import shutil
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1300,1100"
)


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield Page(driver)


class Page:
    def __init__(self, driver):
        self.driver = driver

    def __getitem__(self, name):
        return self.driver.find_element("id", name)

    def open(self, path):
        self.driver.get(Path(path).resolve().as_uri())
        self.settle()
        return self

    def settle(self):
        def is_ready(driver):
            assert not driver.get_log("browser"), "The page's console is not empty"
            return driver.execute_script("return document.body.ariaBusy") == "false"

        WebDriverWait(self.driver, 60, 0.02).until(is_ready)

    def click(self, name, down, across):
        """Click at shares of an element's height and width."""
        size = self[name].size
        offset = round((across - 0.5) * size["width"]), round((down - 0.5) * size["height"])
        ActionChains(self.driver, 0).move_to_element_with_offset(self[name], *offset).click().perform()
        self.settle()

    def click_phasor(self, g, s):
        # The axes lie within these margins of their canvas.
        height, width = self["phasor"].size["height"], self["phasor"].size["width"]
        left, bottom = 44 + (g + 0.1) / 1.25 * (width - 54), 36 + (s + 0.1) / 0.85 * (height - 42)
        self.click("phasor", 1 - bottom / height, left / width)

    def colour(self, down, across):
        """Return the map's red, green and blue at shares of its height and width."""
        script = """const [map, down, across] = arguments;
            const copy = new OffscreenCanvas(1, 1).getContext("2d");
            copy.drawImage(map, -Math.floor(across * map.width), -Math.floor(down * map.height));
            return [...copy.getImageData(0, 0, 1, 1).data.slice(0, 3)]"""
        return self.driver.execute_script(script, self["map"], down, across)

    def rows(self):
        script = (
            "return [...document.querySelectorAll('tr')].map(row => [...row.cells].map(c => c.textContent))"
        )
        return dict(self.driver.execute_script(script))
