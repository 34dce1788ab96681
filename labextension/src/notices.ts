/** Notifications: of a long wait, with its progress, and of nearing the limit. */
import { Notification } from '@jupyterlab/apputils';

import { notify } from './actions';
import { IClaim, IProcess, Model } from './model';
import { size, stateOf, waiter } from './words';

const TICK_MS = 250;
const REARM_BELOW = 0.9; // of the threshold, so that hovering around it is told once

export class Notices {
  private wait: { since: number; id?: string; message?: string } | null = null;
  private timer: number | undefined;
  private warned = false;

  constructor(private model: Model) {
    model.changed.connect(() => this.update());
  }

  private update(): void {
    const claim = this.model.state?.link === 'up' ? this.model.state.claim : null;
    this.followWait(claim ? waiter(claim) : undefined);
    if (claim && this.model.state?.mode === 'manage') {
      this.watchLimit(claim);
    }
  }

  private followWait(process: IProcess | undefined): void {
    window.clearTimeout(this.timer);
    if (!process?.wait) {
      if (this.wait?.id) {
        Notification.dismiss(this.wait.id);
      }
      this.wait = null;
      return;
    }
    this.timer = window.setTimeout(() => this.update(), TICK_MS);
    const { now, settings } = this.model;
    const wait = (this.wait ??= { since: process.wait.since });
    if (!settings.notifyAfter || now - wait.since < settings.notifyAfter) {
      return;
    }
    const { since, expected } = process.wait;
    const progress = expected ? Math.min(0.95, (now - since) / expected) : undefined;
    const interrupt = process.interrupted ? ' Your interrupt takes effect after that.' : '';
    const name = this.model.nameOf(process).slice(0, 50);
    const message = `${name} is ${stateOf(process)}.${interrupt}`;
    if (!wait.id) {
      wait.id = Notification.emit(message, 'in-progress', { autoClose: false, progress });
    } else if (progress !== undefined || message !== wait.message) {
      Notification.update({ id: wait.id, message, type: 'in-progress', autoClose: false, progress });
    }
    wait.message = message;
  }

  private watchLimit({ used, parked, limit }: IClaim): void {
    const threshold = (limit * this.model.settings.warnAt) / 100;
    if (threshold && used + parked >= threshold && !this.warned) {
      notify(`You hold ${size(used + parked)} of your GPU memory limit of ${size(limit)}.`, 'warning');
      this.warned = true;
    } else if (used + parked < REARM_BELOW * threshold) {
      this.warned = false;
    }
  }
}
