"""Runs whole models on Tegula's operators. Modules are known by class name, so transformers is never imported here."""

from tegula.transformers.install import accelerate, restore
from tegula.transformers.report import acceleration_report

__all__ = ["accelerate", "acceleration_report", "restore"]
